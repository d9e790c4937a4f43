# Each training example and each new clip draws one of these at random.
# {intent} and {slots} are filled in. Write a literal brace twice: {{ }}.
templates:
  - "Generate the utterance whose intent is {intent} and slot is {slots}:"
  - "Say a request for {intent} with {slots}:"
  - "Intent: {intent}. Slots: {slots}. Speech:"
  - "Speak, meaning {intent} and mentioning {slots}:"
