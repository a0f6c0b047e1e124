"""A second of hearing.py's sound in each compressed format, as libsndfile writes them."""

import soundfile

from common import fresh_folder
from hearing import RATE, sound

if __name__ == "__main__":
    folder = fresh_folder("sounds")
    soundfile.write(folder / "buzz.flac", (sound(RATE) * 32768).astype("int16"), RATE)
    for kind in ["mp3", "ogg"]:
        soundfile.write(folder / f"buzz.{kind}", sound(RATE), RATE)
