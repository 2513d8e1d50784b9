"""The way from the planner's test world to its API server, on which any write can go wrong."""

KINDS = ("claim", "release", "binding", "eviction")
FATES = ("delay", "refuse", "drop")


class Writes:
    """`fates` says what becomes of each kind of write. A kind that it lacks lands at once."""

    def __init__(self):
        self.fates, self.in_flight, self.mishaps = {}, {}, set()

    def send(self, kind, uid, land, refused=lambda: None):
        """A delayed write lands as it was sent, whatever the planner has decided since."""
        if fate := self.fates.get(kind):
            self.mishaps.add((kind, fate))
        if (kind, uid) in self.in_flight:
            return
        if fate is None:
            land()
        elif fate == "delay":
            self.in_flight[kind, uid] = land
        elif fate == "refuse":
            refused()

    def land(self, key):
        self.in_flight.pop(key)()

    def heal(self):
        """From now on every write lands, and first those that were delayed."""
        self.fates.clear()
        for key in list(self.in_flight):
            self.land(key)
