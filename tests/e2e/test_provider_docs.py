"""The recipes of docs/providers.md, as far as they run without an account."""

import json
import re
import shlex

from harness import ROOT
from harness.google import key_file
from harness.vendor import pem, rsa_key

PAGE = (ROOT / "docs/providers.md").read_text()


def test_every_secret_is_added_and_every_template_makes_a_task(broker):
    files = {"github-app": pem(rsa_key()), "gcp": key_file()}
    shell = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "")
    commands = [shlex.split(line) for line in re.findall(r"chit (secret add [^<\n]*)", shell)]
    templates = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", PAGE, re.S)]
    assert len(commands) >= 8 and len(templates) >= 3

    for command in {words[2]: words for words in commands}.values():
        broker.chit(*command, input=next((files[w] for w in command if w in files), "a-token"))
    broker.apply(*templates)

    broker.task(*(template["name"] for template in templates))
