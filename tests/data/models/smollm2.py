"""Writes smollm2.json: transformers' greedy continuations, in f32, by a real model."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from truth import EAGER

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each chosen logit leads by this much, so that rounding to 16 bits leaves the text as it is.
LEAST_LEAD = 0.3
CASES = {
    "plain": ("The days of the week are Monday, Tuesday,", 12),
    "chat": ("What is the capital of Italy?", 32),
}


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, **EAGER)
    results = {}
    for name, (prompt, most) in CASES.items():
        if name == "chat":
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt"
            )
        else:
            inputs = tokenizer(prompt, return_tensors="pt")
        options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        output = model.generate(**inputs, max_new_tokens=most, **options)
        new = output.sequences[0, inputs["input_ids"].shape[1] :]
        text = tokenizer.decode(new, skip_special_tokens=True)
        best = torch.cat(output.logits).topk(2).values
        lead = (best[:, 0] - best[:, 1]).min()
        print(f"{name}: {text!r}, with a least lead of {lead:.2f}")
        assert lead > LEAST_LEAD
        assert (new[-1] == tokenizer.eos_token_id) == (name == "chat")
        results[name] = {"prompt": prompt, "max_tokens": most, "text": text}
    Path(__file__).with_suffix(".json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
