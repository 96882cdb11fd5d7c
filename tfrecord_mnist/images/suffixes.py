"""Which file names count as those of images."""

import re

_PICTURE = re.compile(
    r".+\.(png|jpe?g|jpe|jfif|bmp|gif|p[bgpn]m|tiff?|webp|avif|hei[cf])", re.IGNORECASE | re.DOTALL
)


def is_picture_name(name: str) -> bool:
    """Tells whether a file of this name, or at this path, counts as an image.

    >>> is_picture_name("cat.JPG"), is_picture_name("._cat.jpg"), is_picture_name("cat.txt")
    (True, False, False)
    """
    name = name.rpartition("/")[2]
    return not name.startswith(".") and _PICTURE.fullmatch(name) is not None
