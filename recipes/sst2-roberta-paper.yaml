# The recipe with which RoBERTa's authors report 94.8 on SST-2's dev set (Liu et al. 2019).
# textprep train --config recipes/sst2-roberta-paper.yaml --train SST-2/train.tsv --dev SST-2/dev.tsv --out run
model: FacebookAI/roberta-base
max_length: 512
batch_size: 32
num_epochs: 10
learning_rate: 1e-5
schedule: linear
warmup: 0.06
weight_decay: 0.1
adam_beta1: 0.9
adam_beta2: 0.98
adam_epsilon: 1e-6
