# GMA-SLU as published: HuBERT units, EnCodec, and two plain LMs.
tokenizer:
  codec: facebook/encodec_24khz
  encoder: facebook/hubert-base-ls960
  encoder_layer: 9
units:
  model: facebook/hubert-base-ls960
  layer: 9
  count: 500
l2t:
  spans: false
t2a:
  kind: plain
synthesis:
  effects: 0
