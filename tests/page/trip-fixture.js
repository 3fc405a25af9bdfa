// A scripted model's replies for a trip where a hotel is full, so the run replans and then emails the total.

export const GOAL =
  "Price six nights in Rajasthan with the flight from Delhi, and mail the total to the family";

const emailStep = 'send_email("family@example.com", f"The trip costs Rs {total:,}")';

export const REPLIES = [
  `fare = flight("Delhi", "Jaipur")
jaipur = hotel("Jaipur", 2)
udaipur = hotel("Udaipur", 3)
jodhpur = hotel("Jodhpur", 1)
total = budget([fare, jaipur, udaipur, jodhpur])
${emailStep}
return total`,
  `fare = flight("Delhi", "Jaipur")
jaipur = hotel("Jaipur", 2)
udaipur = hotel("Udaipur", 2)  # move a night to Jodhpur
jodhpur = hotel("Jodhpur", 2)
total = budget([fare, jaipur, udaipur, jodhpur])
${emailStep}
return total`,
  "The trip costs Rs 35,200, with two nights in each city. The family has the total by mail.",
];
