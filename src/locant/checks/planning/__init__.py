"""What a run will take on a card, found by compiling its update for one that is not there."""
