"""An engine that a test steps by hand, with no thread of its own."""

from llamascope.core.engine import events
from llamascope.core.engine.engine import Engine


class Stepped:
    def __init__(self, registry, **options):
        self.events = []
        self.engine = Engine(registry, self.events.append, self.spawn, **options)

    def spawn(self, task):
        task()

    def obey(self, *many):
        """Send the commands, and step until the engine is at rest."""
        for command in many:
            self.engine.send(command)
        while self.engine.step() is not None:
            pass

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def tokens(self):
        return [token for event in self.of(events.Tokens) for token in event.chunk.tokens.tolist()]
