from contextlib import ExitStack, closing

import pytest
from support.shared import Puppet, new_topic

from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.reader import RingReader


@pytest.fixture
def topic():
    topic = new_topic()
    yield topic
    socket_path(topic).unlink(missing_ok=True)


@pytest.fixture
def start(topic):
    """Starts a puppet in the language that it is given."""
    with ExitStack() as stack:
        yield lambda language="python": stack.enter_context(closing(Puppet(language)))


@pytest.fixture(params=["python", "c++"])
def language(request):
    return request.param


@pytest.fixture
def camera(start, language, topic):
    camera = start(language)
    camera("open", topic)
    return camera


@pytest.fixture
def connect(topic):
    """Makes a reader in this process."""
    with ExitStack() as stack:
        yield lambda **how: stack.enter_context(
            closing(RingReader.connect(socket_path(topic), **how))
        )
