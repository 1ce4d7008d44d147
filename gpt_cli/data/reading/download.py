"""Downloads a file, such as the text that `data.url` names."""

import hashlib
import http.client
import io
import urllib.request
from pathlib import Path

from gpt_cli.data.reading.file import MAX_BYTES, chunks_of, too_large
from gpt_cli.errors import GptError
from gpt_cli.files import write_atomically

TIMEOUT_SECONDS = 20
WEB_PAGES = ("text/html", "application/xhtml+xml")


def download(url: str, sha256: str | None, path: Path, save_as: Path | None = None) -> None:
    """Saves `url` as `save_as` or else as `path`, after checking its hash if `sha256` is given."""
    buffer = io.BytesIO()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            if (response.length or 0) > MAX_BYTES:
                raise too_large(url)
            if not sha256 and response.headers.get_content_type() in WEB_PAGES:
                raise GptError(
                    f"{url} is a web page, and not the file itself. Use the address behind its "
                    '"Raw" or "Download" button; or, to train on the page, set data.sha256.'
                )
            buffer.writelines(chunks_of(response, url))
            if response.length:  # This many of the declared bytes never came.
                raise OSError("the connection closed before the end of the file")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GptError(
            f"Could not download {url} ({getattr(error, 'reason', error)}).\n"
            f"Get that file another way and put it at {path}"
        ) from None
    content = buffer.getvalue()
    if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256.lower():
        raise GptError(f"The SHA-256 of {url} is {found}, not {sha256}, so it was not saved.")
    target = save_as or path
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, content)
