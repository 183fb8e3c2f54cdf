"""What broker.py relies on in the private parts of FastStream and nats-py."""

from backtrail.engine.server.client import ResilientClient


async def test_a_broker_uses_our_client_and_closing_it_stops_the_subscribers(engine):
    broker = engine.backend.server.broker(logger=None)
    subscriber = broker.subscriber("broker.echo")

    @subscriber
    async def echo(text: str) -> str:
        return text

    client = await broker.connect()
    try:
        assert isinstance(client, ResilientClient)
        await broker.start()
        assert (await broker.request("hello", "broker.echo", timeout=30)).body == b"hello"
        assert subscriber.running
    finally:
        await client.close()
    assert not subscriber.running
