"""Ordinary English for tokenizers. Trained models behave differently on random token ids."""

SENTENCES = (
    "The ferry left the harbour at dawn, carrying mail, timber and a handful of sleepy passengers.",
    "Engineers in Lisbon tested the new bridge for three weeks before they opened it to traffic.",
    "Why does bread rise faster in a warm kitchen than it does in a cold cellar?",
    "Maria planted tomatoes along the south wall, where the bricks stay warm after sunset.",
    "The committee approved the budget on Tuesday, although two members wanted more for schools.",
    "A good map leaves out almost everything, and that is exactly what makes it useful.",
    "Rain is expected across the northern hills tonight, with clear skies returning by Friday.",
    "He opened the letter slowly, read it twice, and then walked to the station without his coat.",
    "Most of the library's 40,000 books were moved upstairs before the river flooded the town.",
    "The film is far too long, but its last twenty minutes are wonderful.",
    "Bees find their way home by the position of the sun and by landmarks that they remember.",
    "Please restart the server after the update, and tell us if the error appears again.",
)


def passage(start: int, words: int) -> str:
    """Whole sentences from the given one onwards, with at least so many words."""
    chosen: list[str] = []
    while words > 0:
        chosen.append(SENTENCES[(start + len(chosen)) % len(SENTENCES)])
        words -= len(chosen[-1].split())
    return " ".join(chosen)
