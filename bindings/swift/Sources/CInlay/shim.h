#include <inlay.h>
