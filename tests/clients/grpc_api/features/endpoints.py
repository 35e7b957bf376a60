from ..support.broker import grpc_address, new_topic
from ..support.case import Case
from ..support.clients import Producer
from ..support.message import Message


class Endpoints(Case):
    """Dial a list of addresses, as those of a replica set"""

    def test_a_list_with_an_address_that_is_down_works(self) -> None:
        topic, address = new_topic(), grpc_address()
        listed = f"{address};{address.replace('127.0.0.1', '127.0.0.2')}"
        producer = Producer(self.drivers.grpc, "producer", address=listed, topics=[topic])
        self.assertTrue(producer.send(Message(topic, b"listed")).id)
