"""Why an env cannot be saved."""

SAVE, LOAD = "envring_save", "envring_load"


class Unsaveable(Exception):
    """An env cannot be saved. The text names the attribute and the cause."""

    def __init__(self, text: str, place: tuple[str, str] = ("", "")) -> None:
        """`place` is the path of an anchor, and the name of its attribute that leads to the cause."""
        super().__init__(text)
        self.place = place

    def explained(self) -> str:
        return (
            f"{self}. To save it yourself, give its class the methods {SAVE}() and {LOAD}(state): see docs/snapshots.md"
        )
