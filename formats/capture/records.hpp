#pragma once

#include "formats/capture/codec/records.hpp"
