description: CR with gpt2-medium, from the row "Default" of Zhao et al. (2023).
# "Dynamic Demonstrations Controller for In-Context Learning" prints 50.6 ± 0.4.
# Its data is that of Lu et al. (2022), and is downloaded from data/cr/ in github.com/yaolu/ordered-prompt.
task:
  template: "Review: {text}\nSentiment: {label}"
  labels: [negative, positive]
sources: [table-cr]
targets: [table-cr]
models: [{name: openai-community/gpt2-medium, dtype: float32}]
methods: [fixed]
shots: [8]
seeds: [1, 2, 3, 4, 5]
selectors:
  fixed:
    # Drawn as the authors' code draws them: random.seed(seed); random.sample four rows of each class,
    # classes in order of first appearance; random.shuffle the eight.
    ids:
      1: [table-cr-train-32, table-cr-train-1382, table-cr-train-609, table-cr-train-130,
          table-cr-train-68, table-cr-train-291, table-cr-train-1335, table-cr-train-1288]
      2: [table-cr-train-1739, table-cr-train-43, table-cr-train-883, table-cr-train-46,
          table-cr-train-999, table-cr-train-28, table-cr-train-714, table-cr-train-184]
      3: [table-cr-train-1649, table-cr-train-1604, table-cr-train-1338, table-cr-train-278,
          table-cr-train-66, table-cr-train-121, table-cr-train-1125, table-cr-train-303]
      4: [table-cr-train-685, table-cr-train-155, table-cr-train-552, table-cr-train-504,
          table-cr-train-52, table-cr-train-1348, table-cr-train-202, table-cr-train-120]
      5: [table-cr-train-1321, table-cr-train-183, table-cr-train-1703, table-cr-train-427,
          table-cr-train-130, table-cr-train-318, table-cr-train-1453, table-cr-train-353]
