// 1 / sqrt(mean + epsilon), or NaN. A step of Newton's method makes up for a loose inversesqrt.
float inverse_rms(float squares, uint width, float epsilon) {
    if (!is_finite(squares)) return NAN;
    const float mean = (squares >= power_of_two(-100) ? divide(squares, float(width)) : squares / float(width)) + epsilon;
    const float guess = inversesqrt(mean);
    return fma(fma(-mean * guess, guess, 1), 0.5 * guess, guess);
}

Octet normalized(Octet x, float inverse, Octet weight, float offset) {
    return times(times(x, inverse), plus(weight, splat(offset)));
}
