"""tokenizer.json, parsed once and in little memory. As it is saved, Gemma's would take 350 MiB."""

import codecs
import hashlib
import re

from tokenizers import Tokenizer, models

from convert.allocator import release_freed_memory
from convert.text.files import DEFINITION, Files, parsing
from convert.text.privacy import shareable_definition

LARGE_BYTES = 16 * 2**20
MERGES_START = re.compile(rb'"merges"\s*:\s*\[')
_HALF = rb'"((?:[^"\\ ]|\\.)+)"'
PAIR = re.compile(rb"\s*\[\s*%s\s*,\s*%s\s*\]\s*([,\]])" % (_HALF, _HALF))

_last: dict[bytes, Tokenizer] = {}  # A source and its artifact nearly always have the same file.


def shared(files: Files) -> Tokenizer:
    """Not to be changed."""
    if (key := hashlib.sha256(files.read(DEFINITION)).digest()) not in (kept := _last.copy()):
        _last.clear()
        kept = {key: fresh(files)}
        _last.update(kept)
    return kept[key]


def fresh(files: Files) -> Tokenizer:
    with parsing(files, DEFINITION):
        content = shareable_definition(files.read(DEFINITION)).removeprefix(codecs.BOM_UTF8)
        content = with_joined_merges(content) if len(content) > LARGE_BYTES else content
        tokenizer = Tokenizer.from_buffer(content)
    release_freed_memory()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None  # For training: it splits a text differently each time.
    return tokenizer


def with_joined_merges(content: bytes) -> bytes:
    """Each merge as "left right", as GGUF has it too. Unchanged if one of them cannot be spelled so."""
    # tokenizers skips a merge that begins as the header of a merges.txt does.
    if not (found := MERGES_START.search(content)) or rb"\u0020" in content or b'"#version' in content:
        return content
    joined = bytearray(content[: found.end()])
    while found := PAIR.match(content, found.end()):
        joined += b'"%s %s"%s' % found.groups()
        if found[3] == b"]":
            return bytes(joined + content[found.end() :])
    return content
