// 1 / sqrt(mean + epsilon), or NaN. A step of Newton's method makes up for a loose inversesqrt.
float inverse_rms(float squares, uint width, float epsilon) {
    const float mean = fma(squares, reciprocal(float(width)), epsilon);
    const float guess = inversesqrt(mean);
    return mix(NAN, fma(fma(-mean * guess, guess, 1), 0.5 * guess, guess), is_finite(squares));
}

Octet normalized(Octet x, float inverse, Octet weight, float offset) {
    return times(times(x, inverse), plus(weight, splat(offset)));
}
