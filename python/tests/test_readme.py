"""The Python in the repository's README and in docs/python.md runs."""

import re
from pathlib import Path
from typing import Any

import pytest

import stores
from corpus import CRISIS, LlamaIndexModel

REPOSITORY = Path(__file__).parents[2]
BLOCKS = [
    pytest.param(block, id=page)
    for page in ("README.md", "docs/python.md")
    for block in re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
]


@pytest.mark.parametrize("block", BLOCKS)
def test_block_finds_the_crisis(block: str) -> None:
    name = f"block_{hash(block) % 10**9}"
    variables: dict[str, Any] = {"embed_model": LlamaIndexModel()}
    if "pg_decay.llamaindex" in block:
        variables["store"] = stores.llamaindex(name)
        variables["store"].add(stores.nodes())
    else:
        variables["store"] = stores.collection(name)
        stores.add(variables["store"])
    exec(block, variables)  # noqa: S102
    assert CRISIS in str(variables.get("documents") or [node.text for node in variables["nodes"]])
