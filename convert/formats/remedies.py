"""How to get one whole state dict from what a distributed trainer saved."""

JOIN_RANKS = "Save the whole state dict from rank 0: with FSDP, by get_model_state_dict with full_state_dict=True."
JOIN_ZERO = "Join DeepSpeed's shards with the zero_to_fp32.py that it saves beside them, and convert its output."
