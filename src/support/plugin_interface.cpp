#include "tenon/plugin.h"

namespace tenon {

const char* plugin_interface() { return TENON_PLUGIN_INTERFACE; }

}  // namespace tenon
