"""Fetching the corpus that a config names by URL."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from gpt_cli.data.reading.file import MAX_BYTES
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically

TIMEOUT_SECONDS = 20
WEB_PAGES = ("text/html", "application/xhtml+xml")


def download(url: str, sha256: str | None, path: Path) -> None:
    """Saves the file at `url` to `path`, after checking it against `sha256` if that is given."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            if (response.length or 0) > MAX_BYTES:
                raise OSError("it is over the size limit for a text")
            if not sha256 and response.headers.get_content_type() in WEB_PAGES:
                raise GptError(
                    f"{url} is a web page, and not the file itself. Use the address behind its "
                    '"Raw" or "Download" button; or, to train on the page, set data.sha256.'
                )
            content = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GptError(
            f"Could not download {url} ({getattr(error, 'reason', error)}).\n"
            f"Get that file another way and put it at {path}"
        ) from None
    if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise GptError(f"{url} has SHA-256 {found}, not data.sha256. Nothing was saved.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
