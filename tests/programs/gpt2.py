"""Fine-tunes a real model for a few steps."""

import torch
from transformers import AutoModelForCausalLM

model = (
    AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation="eager").cuda().train()
)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    tokens = torch.randint(1000, (2, 64), device="cuda")
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
