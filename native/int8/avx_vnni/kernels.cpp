#include "int8/vnni.h"
