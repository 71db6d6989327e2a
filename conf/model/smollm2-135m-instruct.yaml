name: smollm2-135m-instruct
repo: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
sizes: {emb_dim: 576, n_layers: 30, n_heads: 9}
