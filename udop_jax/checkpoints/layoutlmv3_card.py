"""The README of an exported LayoutLMv3."""

from udop_jax.checkpoints.layoutlmv3_import import HEADS_FILE, head_of
from udop_jax.checkpoints.model import Manifest

_CALLS = {
    "tagging": "tag(document)",
    "fields": "extract(document)",
    "classification": "classify(document)",
    "inference": 'verify(document, "It is overdue.")',
    "questions": 'ask(document, "When is it due?")',
}
_CARD = """\
---
library_name: transformers
tags: [layoutlmv3, udop-jax]
---

# LayoutLMv3 model

Exported from udop-jax: {config.layers} layers of width {config.width}, for transformers' `{name}`.
{use}"""
_WITHOUT_A_HEAD = f"""
It has no task's head yet. To fine-tune it in PyTorch, give this folder to a task's class, as in
`LayoutLMv3ForTokenClassification.from_pretrained(".", num_labels=7)`. Any heads of pretraining
are in `{HEADS_FILE}`, which only udop-jax reads.
"""
_USE = """
udop-jax cuts a document into windows, and turns the model's scores into answers with their places.
That part of it imports neither JAX nor TensorFlow, and gives what `udop predict` does. It also
reads vocabularies that transformers' LayoutLMv3 tokenizer cannot. Run this in the model's folder.

```python
import torch
from transformers import {name}

import udop_jax as udop

model = {name}.from_pretrained(".").eval()


@torch.no_grad()
def logits(inputs):
    result = model(**{{key: torch.tensor(own, device=model.device) for key, own in inputs.items()}})
    return {result}.float().cpu().numpy()


document = udop.read("invoice.pdf")
print(udop.Exported(".", logits).{call})
```
"""


def model_card(manifest: Manifest) -> str:
    head, use = head_of(manifest), _WITHOUT_A_HEAD
    if head.tasks:
        both = "torch.cat([result.start_logits, result.end_logits])"
        result = {"tags": "result.logits[0]", "classes": "result.logits"}.get(head.name or "", both)
        use = _USE.format(name=head.class_name, result=result, call=_CALLS[head.tasks[-1].kind])
    return _CARD.format(config=manifest.architecture, name=head.class_name, use=use)
