# The columns of a WebDataset export, as a Hugging Face card declares them.
- {name: wav, dtype: audio}
- name: json
  struct:
    - {name: id, dtype: string}
    - {name: intent, dtype: string}
    - name: slots
      list:
        - {name: type, dtype: string}
        - {name: value, dtype: string}
    - {name: speaker, dtype: string}
    - {name: duration, dtype: float64}
    - {name: synthetic, dtype: bool}
- {name: __key__, dtype: string}
- {name: __url__, dtype: string}
