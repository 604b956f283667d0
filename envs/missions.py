"""MiniGrid's and BabyAI's missions as rows of word tokens."""

import re
import zlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Mission words are tokens below this; 0 pads.
MISSION_VOCABULARY = 128
MINIGRID_MISSION_LENGTH = 20
# Four instructions such as "put the red ball in front of you next to the blue box in front of
# you", and the words that join them.
BABYAI_MISSION_LENGTH = 72

# Saved policies depend on this order.
_WORDS = """
    red green blue purple yellow grey ball box key door wall floor goal lava object square room
    rooms maze hallway opening end left right front behind go get pick up put open unlock fetch
    find reach avoid traverse use must matching a the to of on in at from near next and then after
    you your
"""
TOKENS = {word: token for token, word in enumerate(_WORDS.split(), start=1)}


def words(mission: str) -> list[str]:
    return re.findall(r"\w+", mission.lower())


@lru_cache(maxsize=4096)
def mission_tokens(mission: str, length: int) -> NDArray[np.uint8]:
    """Padded to `length`, or longer if the mission is. Unknown words share the spare tokens."""
    spare = len(TOKENS) + 1
    tokens = [
        TOKENS.get(word) or spare + zlib.crc32(word.encode()) % (MISSION_VOCABULARY - spare)
        for word in words(mission)
    ]
    row = np.array(tokens + [0] * (length - len(tokens)), np.uint8)
    row.flags.writeable = False
    return row
