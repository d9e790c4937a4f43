# The paper's variant in which SpeechTokenizer gives both kinds of token.
tokenizer:
  codec: fnlp/SpeechTokenizer/speechtokenizer_hubert_avg
  encoder: facebook/hubert-base-ls960
  encoder_layer: 9
l2t:
  spans: false
t2a:
  kind: plain
synthesis:
  effects: 0
