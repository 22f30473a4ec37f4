# The daemon's own user and group, system_ext_profilerd. Any free id from 7500 to 7999 will do.
[AID_SYSTEM_EXT_PROFILERD]
value: 7640
