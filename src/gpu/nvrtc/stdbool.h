/* NVRTC compiles C++, in which bool is built in. */
