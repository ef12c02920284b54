// The program whose start is timed.
#include <kiln/kiln.h>

int main() { return (kiln::ones({4, 4}) + kiln::ones({4, 4}))(0, 0) == 2 ? 0 : 1; }
