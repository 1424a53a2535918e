// NumPy's sine and cosine, to the last bit.
#pragma once

namespace envring::envs {

// libm's sine and cosine. They are out of line so that the compiler cannot merge a pair into
// sincos(), which reduces angles above 0.85 in another way, and may round differently.
double sine(double angle);
double cosine(double angle);

// For float32, NumPy has polynomials of its own wherever the processor fuses multiply-adds.
float sine(float angle);
float cosine(float angle);

}  // namespace envring::envs
