def inverse_time(count, peak=0.01):
    return peak / (1 + count)
