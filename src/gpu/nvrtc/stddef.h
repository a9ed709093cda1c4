/* NVRTC has size_t and NULL built in. */
