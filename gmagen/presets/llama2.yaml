# The paper's variant with Llama 2 7B as the label-to-token LM.
tokenizer:
  codec: facebook/encodec_24khz
  encoder: facebook/hubert-base-ls960
  encoder_layer: 9
units:
  model: facebook/hubert-base-ls960
  layer: 9
  count: 500
l2t:
  model: meta-llama/Llama-2-7b-hf
  layers: 32
  spans: false
  precision: bf16
  checkpointing: true
  batch_size: 4
  accumulation: 4
  learning_rate: 0.0002
t2a:
  kind: plain
synthesis:
  effects: 0
  batch_size: 16
