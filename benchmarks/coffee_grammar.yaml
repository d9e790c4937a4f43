# How a coffee order is put into words, for the Piper baseline. Values come from the train split.
openers:
  - Can I get
  - Can I have
  - May I have
  - I'd like
  - I want
  - Give me
  - Get me
  - Make me
  - Brew
before: [size, roast, numberOfShots] # in any order
head: coffeeDrink
after: [milkAmount, sugarAmount] # in any order, as "with ... and ..."
