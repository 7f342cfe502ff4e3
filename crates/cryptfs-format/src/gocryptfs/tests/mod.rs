mod configs;
mod keys;
mod round_trips;
mod vectors;
