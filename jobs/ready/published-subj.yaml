description: Subj with gpt2-medium, from the row "Default" of Zhao et al. (2023).
# "Dynamic Demonstrations Controller for In-Context Learning" prints 53.4 ± 5.3.
# Its data is that of Lu et al. (2022), and is downloaded from data/subj/ in github.com/yaolu/ordered-prompt.
task:
  template: "Input: {text}\nType: {label}"
  labels: [subjective, objective]
sources: [table-subj]
targets: [table-subj]
models: [{name: openai-community/gpt2-medium, dtype: float32}]
methods: [fixed]
shots: [8]
seeds: [1, 2, 3, 4, 5]
selectors:
  fixed:
    # Drawn as the authors' code draws them: random.seed(seed); random.sample four rows of each class,
    # classes in order of first appearance; random.shuffle the eight.
    ids:
      1: [table-subj-train-2331, table-subj-train-3471, table-subj-train-550, table-subj-train-7128,
          table-subj-train-4258, table-subj-train-3286, table-subj-train-5044, table-subj-train-4482]
      2: [table-subj-train-3535, table-subj-train-3915, table-subj-train-3477, table-subj-train-4231,
          table-subj-train-5478, table-subj-train-4347, table-subj-train-4375, table-subj-train-3882]
      3: [table-subj-train-5941, table-subj-train-7751, table-subj-train-6473, table-subj-train-2229,
          table-subj-train-534, table-subj-train-974, table-subj-train-5515, table-subj-train-2427]
      4: [table-subj-train-4369, table-subj-train-5961, table-subj-train-4634, table-subj-train-422,
          table-subj-train-5622, table-subj-train-2954, table-subj-train-966, table-subj-train-1242]
      5: [table-subj-train-7257, table-subj-train-3038, table-subj-train-6828, table-subj-train-7446,
          table-subj-train-1046, table-subj-train-1468, table-subj-train-7860, table-subj-train-2551]
