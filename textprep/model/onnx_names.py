"""Names that an export's writer and its reader share."""

# The tensor that holds each row's embedding. It is no output, since hosts expect only the logits.
EMBEDDINGS = "embeddings"
# A key of the graph's metadata, which is there if the activations are quantized for each token.
PER_TOKEN_INT8 = "textprep.per_token_int8"
