import os

from ..support.broker import unique
from ..support.case import Case
from ..support.driver import ClientError
from ..support.message import Message, bodies

# Python's client logs the broker's reason, and raises only that it has no route.
_REFUSAL = "the secret is wrong|has no credentials|failed to fetch topic"


class Credentials(Case):
    """Access control: in with the right credentials only"""

    def setUp(self) -> None:
        self.ringmq_only("RocketMQ's proxy creates neither topics nor groups")
        self.topic, self.group = unique("topic"), unique("group")
        self.admin = {"user": "admin", "secret": os.environ["ADMIN_SECRET"]}

    def assert_kept_out(self, **credentials: object) -> None:
        topic, group = self.topic, self.group
        producer = self.producer(topic, **self.admin)
        producer.send(Message(topic, b"before"))

        with self.assertRaisesRegex(ClientError, _REFUSAL):
            self.producer(topic, **credentials).send(Message(topic, b"refused"))
        with self.assertRaisesRegex(ClientError, _REFUSAL):
            self.simple_consumer(topic, group=group, **credentials).receive()

        producer.send(Message(topic, b"after"))
        taken = self.simple_consumer(topic, group=group, **self.admin).take(2)
        self.assertCountEqual([b"before", b"after"], bodies(taken))

    def test_a_wrong_secret_is_refused(self) -> None:
        self.assert_kept_out(user="admin", secret="guess")

    def test_an_unknown_user_is_refused(self) -> None:
        self.assert_kept_out(user="nobody", secret=self.admin["secret"])

    def test_a_client_without_credentials_is_refused(self) -> None:
        self.assert_kept_out()
