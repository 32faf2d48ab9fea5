description: Whether contrastive demonstrations help GPT-2 outside IMDB, at a size for two CPU cores.
sources: [{name: imdb, sample: 1000}]
targets:
  - {name: sst2, sample: 72}
  - {name: mr, sample: 72}
  - {name: amazon, sample: 72}
  - {name: tweets, sample: 72}
models: [openai-community/gpt2]
encoder: sentence-transformers/all-MiniLM-L6-v2
counterfactuals:
  human: {method: human, data: cad-imdb}
  cd:
    method: spans
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    # This classifier was trained on SST-2, which lets SST-2 and MR into the choice of edits.
    guide: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    judge: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    sample: 32
    tries: 1
methods: [random, kate, bm25, cluster, dpp, balanced, random+unrelated, random+human, random+cd]
baseline: balanced
shots: [0, 2, 4, 8]
seeds: [0, 1, 2, 3, 4]
overflow: [shorten, cut-right]
# A control for the length of the human pairs' reviews is this job again, with
# --set pool=human --set methods=[balanced,random+human] --set overflow=shorten
