"""An application of RocketMQ's Spring Boot starter, with the client version that it brings."""

import os

from harness import class_path

from .java_suite import JUNIT, JavaSuite
from .suite import OUTPUT, SOURCES

_STARTER = "org.apache.rocketmq:rocketmq-spring-boot-starter:2.3.6"
_TOOLS = "org.apache.rocketmq:rocketmq-tools:5.3.3"


class SpringSuite(JavaSuite):
    def __init__(self) -> None:
        self.name = "spring"
        folders = ("spring", "shared/support", "v5/support")
        self._folders = [SOURCES / "java" / folder for folder in folders]
        self._classes = OUTPUT / self.name

    def _libraries(self) -> str:
        # Resolved apart, so that the client is the starter's and not that of the tools.
        return os.pathsep.join([class_path(_STARTER), class_path(_TOOLS), class_path(*JUNIT)])
