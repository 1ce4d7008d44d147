"""How the Transformer uses n-gram counts: it reads them, and decides how far to trust each."""

from typing import NamedTuple
import os
import torch
from torch import Tensor, nn

from gpt_cli.model.modern.ngram_table import Followers

SLOTS = 128
X = lambda k, d=0: float(os.environ.get(k, d))


class Evidence(NamedTuple):
    ids: Tensor
    log_counts: Tensor
    shares: Tensor


class NgramMixer(nn.Module):
    def __init__(self, contexts: int, width: int) -> None:
        super().__init__()
        self.confidence = nn.Linear(6 * contexts, width, bias=False)
        self.expected = nn.Linear(SLOTS, width, bias=False) if X("INP",1) else None
        self.gates = nn.Linear(width, 2 * contexts)
        nn.init.zeros_(self.gates.weight)
        with torch.no_grad():
            self.gates.bias[:contexts] = X("G0",.6) / contexts
            self.gates.bias[contexts:] = X("M0",-2)
        self.mix=X("MIX",1)

    def read(self, followers: Followers) -> tuple[Tensor, Evidence]:
        counts = followers.log_counts.exp2() - 1
        total = counts.sum(-1)
        summary = torch.stack([total, counts.sign().sum(-1), counts.amax(-1)], dim=2)
        features = torch.cat([(summary+1).log2() / 6, summary / (total + 1).unsqueeze(2)], dim=2)
        shares = counts / (total + 1).unsqueeze(-1)
        x = self.confidence(features.flatten(2).type_as(self.gates.weight))
        ids = followers.ids.flatten(2)
        if self.expected is not None:
            e = shares.new_zeros(*ids.shape[:2], SLOTS).scatter_add_(-1, ids & (SLOTS-1), shares.sqrt().flatten(2))
            x = x + self.expected(e.type_as(self.gates.weight))
        return x, Evidence(ids, followers.log_counts, shares)

    def forward(self, logits: Tensor, x: Tensor, evidence: Evidence) -> Tensor:
        boosts, weights = self.gates(x).float().unsqueeze(-1).chunk(2, dim=2)
        logits = logits.float().scatter_add(-1, evidence.ids, (boosts * evidence.log_counts).flatten(2))
        if not self.mix: return logits
        mixture = logits.softmax(-1).scatter_add(-1, evidence.ids, (weights.exp() * evidence.shares).flatten(2))
        return (mixture + 1e-20).log()
