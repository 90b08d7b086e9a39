"""The system libraries that Qt's wheel for Linux needs and does not bring.

`scripts/install.py` runs this file before anything is installed, so it imports only the standard library.
"""

import ctypes
import sys

DEBIAN_PACKAGES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-xkb.so.1": "libxcb-xkb1",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxkbcommon.so.0": "libxkbcommon0",
}


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def missing() -> dict[str, str]:
    """Each library that does not load here, with Debian's package for it."""
    if sys.platform != "linux":
        return {}
    return {library: package for library, package in DEBIAN_PACKAGES.items() if not _loads(library)}


def cure() -> str | None:
    if not (lacking := missing()):
        return None
    return (
        f"Qt needs system libraries that are missing: {', '.join(lacking)}. On Debian or Ubuntu, run "
        f"`sudo apt-get install {' '.join(lacking.values())}`; elsewhere, install their packages."
    )
