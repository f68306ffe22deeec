"""BERT, GPT-2 and Llama of transformers, on padded batches."""

import torch
import transformers as hf
from training import DEVICE, train

sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
tokens = torch.randint(1, 50, (2, 8), device=DEVICE)
mask = torch.ones_like(tokens)
mask[1, :3] = 0
labels = tokens.masked_fill(mask == 0, -100)
for model in [
    hf.BertForMaskedLM(hf.BertConfig(**sizes, intermediate_size=64)),
    hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)),
    hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, intermediate_size=64)),
]:
    model.to(DEVICE).train().gradient_checkpointing_enable()

    def loss_at(step, model=model):
        return model(tokens, attention_mask=mask, labels=labels).loss

    train(model, loss_at, 3, torch.optim.AdamW(model.parameters()))
