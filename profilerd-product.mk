# In device.mk:
#   $(call inherit-product, path/to/profilerd/profilerd-product.mk)
#
# For the privileged tier (docs/selinux.md), also in device.mk:
#   PROFILERD_TIER := privileged

PROFILERD_TIER ?= stock
# Set any later, as in BoardConfig.mk, it would change the policy but not the capabilities.
.KATI_READONLY := PROFILERD_TIER

PRODUCT_PACKAGES += profilerd

ifeq ($(strip $(PROFILERD_TIER)),privileged)
  # A user build gets the stock tier.
  PRODUCT_PACKAGES_DEBUG += profilerd_privileged.rc
else ifneq ($(strip $(PROFILERD_TIER)),stock)
  $(error PROFILERD_TIER is "$(PROFILERD_TIER)"; set it to stock or privileged)
endif
