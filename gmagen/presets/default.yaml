# Mimi's tokens, a span-marked label-to-token LM, and a token-to-audio LM that copies real frames.
