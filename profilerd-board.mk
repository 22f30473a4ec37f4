# In BoardConfig.mk, after any line that assigns the variables below with ":=":
#   include path/to/profilerd/profilerd-board.mk

PROFILERD_PATH := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

TARGET_FS_CONFIG_GEN += $(PROFILERD_PATH)/init/config.fs
SYSTEM_EXT_PRIVATE_SEPOLICY_DIRS += $(PROFILERD_PATH)/sepolicy/stock

# profilerd-product.mk has been read by now. These rules are empty on a user build.
ifeq ($(strip $(PROFILERD_TIER)),privileged)
  SYSTEM_EXT_PRIVATE_SEPOLICY_DIRS += $(PROFILERD_PATH)/sepolicy/privileged
endif
