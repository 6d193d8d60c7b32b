# LibriSpeech: English audiobooks, read aloud (Panayotov et al., 2015; CC BY 4.0).
# The download is about 30 GB. With --nash-data=DIR, the rows in DIR/speech need the columns `audio` and `text`.
nash: 1
data:
  hub: openslr/librispeech_asr
  config: clean
audio: audio
languages: {source: en}
reference: text
metrics: [wer, cer]
generation: {max_new_tokens: 128}
gates: {max_error_rate: 0.12}
