"""All that is public: the functions, and a thin view of each record that they give."""
